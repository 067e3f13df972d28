"""The quantized network that predicts whether a job will succeed here."""
