"""Networks, and their torch-free twins for acting."""
