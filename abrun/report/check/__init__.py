"""`abrun check`: every figure says where it came from, and agrees with what it was made of."""
