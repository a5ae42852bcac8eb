"""Drawing from data frames. Matplotlib loads only when a figure is saved, so training needs none of it."""
