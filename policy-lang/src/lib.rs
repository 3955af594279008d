//! toolgate's permission policy language.
