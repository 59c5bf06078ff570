"""Write a finished port as a package that needs only MAX and numpy."""
