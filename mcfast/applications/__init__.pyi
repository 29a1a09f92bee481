from .games import GamePredictor as GamePredictor
from .games import read_ncaa as read_ncaa
from .links import cross_validate_links as cross_validate_links
from .links import predict_links as predict_links
from .links import rank_links as rank_links
from .purchases import net_purchases as net_purchases
from .tensors import complete_tensor as complete_tensor
