"""The simple rules that any model of counts has to beat."""
