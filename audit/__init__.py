"""Events, masking, encryption, the signed chain and export."""
