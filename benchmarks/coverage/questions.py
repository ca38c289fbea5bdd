"""Tests of terms and restrictions, and the limits of derived quantities."""
