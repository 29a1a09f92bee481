"""What a fitted model does, as plain functions of its `Fitted` state: predictions,
lists, updates and explanations.
"""
