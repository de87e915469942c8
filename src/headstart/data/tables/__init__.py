"""Reading tables: from files to named columns, and from columns to transitions."""
