"""What the plots and the report share: cluster summaries, layout, thumbnails and style."""
