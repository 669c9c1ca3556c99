from . import datasets as datasets
from . import losses as losses
from . import nn as nn
from . import signal as signal
from .search import SimilarityIndex as SimilarityIndex
from .siamese import SiameseAETransformer as SiameseAETransformer
from .siamese import SiameseTransformer as SiameseTransformer
from .siamese import SiameseVATTransformer as SiameseVATTransformer
