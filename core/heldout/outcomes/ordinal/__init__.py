"""An outcome whose classes have an order."""
