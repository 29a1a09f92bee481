"""What `Ensemble` makes of times: order, trends and repeats, learned by holding out the
future.
"""
