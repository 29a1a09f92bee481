"""Unknown links between two kinds of things, such as drugs and diseases, from known
links and similarities.
"""

from mcfast.applications.links.prediction import (
    cross_validate_links,
    predict_links,
    rank_links,
)

__all__ = ["cross_validate_links", "predict_links", "rank_links"]
