"""What any program needs: errors, files, element types, progress and worker processes."""
