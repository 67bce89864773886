package catalog

import "pcsm/replicate/query"

// Query is what the collection's stored documents must match to be copied, or nil.
func (c *Collection) Query() query.Query {
	return Listed{UUID: c.Source, Options: c.Options}.Stored(c.Where)
}

// Stored is a query as it applies to what is stored. A view takes none, and shows what its collection's copy has.
func (l Listed) Stored(given query.Query) query.Query {
	if l.UUID == NoUUID {
		return nil
	}
	stored, _ := storedQuery(given, l.Options)
	return stored
}

func storedQuery(given query.Query, options Spec) (stored query.Query, exact bool) {
	if given == nil || !options.Has("timeseries") {
		return given, true
	}
	metaField, _ := options.Get("timeseries", "metaField").StringValueOK()
	return given.OnBuckets(metaField)
}

// OwnPart is what a document of the copy must match to be the replication's, or nil if all are.
func (c *Catalog) OwnPart(collection *Collection) query.Query {
	if !c.Selection.AmongOthers {
		return nil
	}
	return collection.Query()
}

// HasSharedCopy says that its copy is there, and is Shared.
func (c *Collection) HasSharedCopy() bool { return c.Shared && c.OnTarget() }

func (c *Collection) objectionToQuery() string {
	switch _, exact := storedQuery(c.Where, c.Options); {
	case c.Query() != nil && c.Capped():
		return "--where cannot filter a capped collection, whose documents cannot enter out of their order"
	case !exact:
		return "--where can filter a time series only by plain conditions on its metaField"
	}
	return ""
}
