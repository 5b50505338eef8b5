"""The entry points. They handle arguments, and delegate to the packages below them."""
