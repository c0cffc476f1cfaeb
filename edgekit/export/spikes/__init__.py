"""Converting a ReLU network to spikes. The graph that comes out is the spiking network's closed form."""
