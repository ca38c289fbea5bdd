"""The coverage study: do the default intervals cover, and the default tests fire, as often as they say?"""
