package apply

import (
	"strconv"

	"pcsm/replicate/rawbson"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// diffsPerUpdate is how many diffs fit in a pipeline. Some builds of the server allow it only 200 stages.
func (d *Destination) diffsPerUpdate() int {
	const mostStages, otherStages = 200, 4
	if d.TimeSeries() {
		return mostStages - otherStages
	}
	return (mostStages - otherStages) / (1 + duplicateCheckStages)
}

// These stages move a document one level down, where any name is allowed, and back.
var (
	wrapStage = bsoncore.NewDocumentBuilder().AppendDocument("$replaceWith",
		bsoncore.NewDocumentBuilder().AppendString("_id", "$_id").AppendString("w", "$$ROOT").Build()).Build()
	unwrapStage = bsoncore.NewDocumentBuilder().AppendString("$replaceWith", "$w").Build()
)

// pipeline appends stages to an array that is open at the end of dst.
type pipeline struct {
	dst    []byte
	stages int
	// wrapped says that diffs are applied one level down. checked adds the check for duplicate names, which needs that.
	wrapped, checked bool
}

func (p *pipeline) add(stage []byte) {
	p.dst = bsoncore.AppendDocumentElement(p.dst, strconv.Itoa(p.stages), stage)
	p.stages++
}

// addWith adds {name: {argument: …}}, without a copy of what may be a large value.
func (p *pipeline) addWith(name, argument string, appendValue func([]byte) []byte) {
	stage, dst := bsoncore.AppendDocumentElementStart(p.dst, strconv.Itoa(p.stages))
	body, dst := bsoncore.AppendDocumentElementStart(dst, name)
	dst = appendValue(bsoncore.AppendHeader(dst, bsoncore.TypeEmbeddedDocument, argument))
	p.dst = rawbson.EndDocument(rawbson.EndDocument(dst, body), stage)
	p.stages++
}

func (p *pipeline) replaceWith(doc bson.Raw) {
	p.addWith("$replaceWith", "$literal", func(dst []byte) []byte { return append(dst, doc...) })
}

func (p *pipeline) applyDiffs(diffs []bson.Raw) {
	if p.wrapped {
		p.add(wrapStage)
	}
	for _, diff := range diffs {
		if p.checked {
			p.checkDuplicates(diff)
		}
		p.applyDiff(diff)
	}
	if p.wrapped {
		p.add(unwrapStage)
	}
}

func (p *pipeline) applyDiff(diff bson.Raw) {
	if p.wrapped {
		diff = bson.Raw(bsoncore.NewDocumentBuilder().AppendDocument("sw", diff).Build())
	}
	p.addWith("$_internalApplyOplogUpdate", "oplogUpdate", func(dst []byte) []byte {
		entry, dst := bsoncore.AppendDocumentStart(dst)
		return rawbson.EndDocument(bsoncore.AppendDocumentElement(bsoncore.AppendInt32Element(dst, "$v", 2), "diff", diff), entry)
	})
}
