"""Write the first version of a kernel or a composition, for the user to edit."""
