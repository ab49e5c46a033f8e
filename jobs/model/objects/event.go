package objects

import corev1 "k8s.io/api/core/v1"

// Event is something to tell the operator about an object.
type Event struct {
	About           corev1.ObjectReference
	Warning         bool
	Reason, Message string
}

// NodeRef refers to a node in an Event.
func NodeRef(node *corev1.Node) corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}
}
