from .fitting import fit as fit
from .fitting import fit_with_summary as fit_with_summary
from .lists import recommend as recommend
