"""The multiclass outcome type."""
