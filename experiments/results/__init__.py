"""From measures to estimates and contrasts, and from those to tables and the page, for runs and studies."""
