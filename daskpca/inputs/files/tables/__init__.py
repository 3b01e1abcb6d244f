"""Files whose samples are rows: Parquet, CSV and AnnData."""
