"""The turn tax: class-labelled traces through the kernel, and what the turns that it saves would cost."""
