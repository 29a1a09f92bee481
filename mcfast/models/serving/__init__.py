"""What any fitted model does, written once over the fitted form: predictions, lists, fold-in and updates."""
