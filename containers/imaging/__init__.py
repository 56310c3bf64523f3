"""Which keys are pictures, and how pixels and intrinsics move together."""
