"""What a fit says of its own rows, and how well it predicts others."""

from maxpost.regression.result.diagnostics.diagnosis import Diagnosis, diagnosis_of

__all__ = ["Diagnosis", "diagnosis_of"]
