"""Siamese transformers: embeddings in which classes that were never labelled stand apart."""

from .autoencoder import SiameseAETransformer
from .direct import SiameseTransformer
from .vat import SiameseVATTransformer

__all__ = ["SiameseAETransformer", "SiameseTransformer", "SiameseVATTransformer"]
