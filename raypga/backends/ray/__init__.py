"""The only package that imports Ray. Importing the package itself does not."""
