"""Everything that reaches into Airflow's internals, for the master and for Airflow on one machine.

The rest of Pilake uses only Airflow's public interface, which tests/airflow/test_internals.py holds it to.
"""
