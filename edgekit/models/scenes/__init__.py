"""Scene graph models: RelDN, RTPB, HL-Net and Structured Sparse R-CNN, on one detector."""
