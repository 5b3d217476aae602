"""The LGPD registry, the gate on personal data, and a person's requests."""
