"""Model training, by scoring every CLAHE setting on each image, and fine-tuning."""
