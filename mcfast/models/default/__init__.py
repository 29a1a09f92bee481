"""The default recommender. Data flows through its modules in this order:

feedback     what a click or a rating says about taste
batch        the users who are being served
sources/     the models that propose candidates, and give features of them
candidates   each user's shortlist
features     the ranker's inputs for a shortlist
ranker       the network that scores them
ranking      scores and lists
ratings/     predicted ratings, and their correction
cold_start/  users and items that are known only by their side features
pipeline     all of these as one scorer, which `training/` fits and `model` exposes
"""
