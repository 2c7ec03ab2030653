"""An episode, a task, middleware, and the one loop."""
