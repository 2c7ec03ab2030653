"""Tools, tool calls, and the policies that restrict them."""
