"""Case-level context, over a frozen classifier of single reports."""
