"""A captured program as plain data, which needs neither PyTorch nor the program's own code."""
