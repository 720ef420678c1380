# The public names. Editors and type checkers read this file, and `__init__.py` imports from it.

from . import plot as plot
from .backends.hmmlearn import from_hmmlearn as from_hmmlearn
from .backends.hmmlearn import to_hmmlearn as to_hmmlearn
from .backends.pomegranate import from_pomegranate as from_pomegranate
from .backends.pomegranate import to_pomegranate as to_pomegranate
from .compute import get_threads as get_threads
from .compute import set_threads as set_threads
from .data import Data as Data
from .data.files import read_data as read_data
from .diagnostics.residuals import pseudo_residuals as pseudo_residuals
from .dynamics import Logit as Logit
from .emissions.bernoulli import Bernoulli as Bernoulli
from .emissions.beta import Beta as Beta
from .emissions.categorical import Categorical as Categorical
from .emissions.exponential import Exponential as Exponential
from .emissions.gamma import Gamma as Gamma
from .emissions.gaussian import Gaussian as Gaussian
from .emissions.independent import Independent as Independent
from .emissions.inflated import Inflated as Inflated
from .emissions.log_normal import LogNormal as LogNormal
from .emissions.mixture import MixtureEmission as MixtureEmission
from .emissions.multinomial import Multinomial as Multinomial
from .emissions.negative_binomial import NegativeBinomial as NegativeBinomial
from .emissions.poisson import Poisson as Poisson
from .emissions.student_t import StudentT as StudentT
from .emissions.von_mises import VonMises as VonMises
from .fitting.audit import audit as audit
from .fitting.default import fit_hmm as fit_hmm
from .fitting.default import fit_mixture as fit_mixture
from .fitting.fit import Fit as Fit
from .fitting.from_start import run_em as run_em
from .fitting.likelihood_ratio import likelihood_ratio_test as likelihood_ratio_test
from .fitting.selection import select_states as select_states
from .fitting.supervised import fit_supervised as fit_supervised
from .fitting.uncertainty import summarize as summarize
from .models import HMM as HMM
from .models import ImpossibleDataError as ImpossibleDataError
from .models import Mixture as Mixture
from .models import load_model as load_model
from .online import OnlineEM as OnlineEM
from .study.results import load_results as load_results
from .study.runner import run_study as run_study

__version__: str
