"""What each method does, in one file for each family of methods. `table` says which is which."""
