// Package openapi holds the schemas generated from the types in pkg/apis.
package openapi
