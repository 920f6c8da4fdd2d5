"""Files that an export for diffusers holds as they are. They import nothing of anigen."""
