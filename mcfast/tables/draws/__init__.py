"""Multiple imputation: drawing gaps at random, and pooling the analyses."""
