"""`jaxchild accept`: does this machine train rightly, and how fast?"""
