"""What the compiler does after TTGIR: instructions, scratch memory, barriers and registers."""
