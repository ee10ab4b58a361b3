from fuzzgrad import compat as compat
from fuzzgrad import strategies as strategies
from fuzzgrad.errors import FuzzgradError as FuzzgradError
from fuzzgrad.errors import GradientMismatch as GradientMismatch
from fuzzgrad.errors import Inconclusive as Inconclusive
from fuzzgrad.functions.api import check as check
from fuzzgrad.functions.api import fuzz as fuzz
from fuzzgrad.generated.api import check_program as check_program
from fuzzgrad.oracle import Report as Report
from fuzzgrad.oracle import compare_gradients as compare_gradients
from fuzzgrad.strategies.specs import tensor as tensor

__version__: str
