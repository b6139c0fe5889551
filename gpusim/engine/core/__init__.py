"""What every hardware unit is built on: state in arrays, compilation, events and faults."""
