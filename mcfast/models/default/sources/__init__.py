"""The models that propose candidates, and give the ranker features of them."""
