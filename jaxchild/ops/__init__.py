"""Private: packing, products, the recurrence and the softmax, with their gradients."""
