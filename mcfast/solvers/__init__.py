"""What fitting shares between models: the loop, held-out entries, schedules, biases and
ridge regression.
"""
