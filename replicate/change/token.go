package change

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"pcsm/replicate/rawbson"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Token is a resume token as text that sorts in the stream's order: its hexadecimal
// data, then a slash and its type bits if it has any. Those say what type of number an _id is.
type Token string

// TokenOf reads a resume token.
func TokenOf(raw bson.Raw) Token {
	var token Token
	for name, value := range rawbson.Fields(raw) {
		if name == "_data" {
			token = Token(rawbson.Text(value))
		} else if _, bits, ok := value.BinaryOK(); ok && name == "_typeBits" {
			token += Token("/" + hex.EncodeToString(bits))
		}
	}
	return token
}

// Data is the text by which a server orders tokens.
func (t Token) Data() string {
	data, _, _ := strings.Cut(string(t), "/")
	return data
}

// Document is the token as a server takes it.
func (t Token) Document() bson.D {
	data, bits, typed := strings.Cut(string(t), "/")
	token := bson.D{{Key: "_data", Value: data}}
	if typed {
		decoded, _ := hex.DecodeString(bits) // The server refuses a token that is damaged.
		token = append(token, bson.E{Key: "_typeBits", Value: decoded})
	}
	return token
}

// Time is the cluster time with which every token begins.
func (t Token) Time() (bson.Timestamp, error) {
	const timestampTag = "82"
	if len(t) < 18 || t[:2] != timestampTag {
		return bson.Timestamp{}, fmt.Errorf("the resume token %q is of an unknown form", t)
	}
	bits, err := strconv.ParseUint(string(t[2:18]), 16, 64)
	return bson.Timestamp{T: uint32(bits >> 32), I: uint32(bits)}, err
}

// NamesEvent says that the token is that of one event, and not just of a time.
func (t Token) NamesEvent() bool {
	const timeAndVersion, eventTag = 22, "2C0100"
	return len(t) > timeAndVersion && strings.HasPrefix(string(t[timeAndVersion:]), eventTag)
}
